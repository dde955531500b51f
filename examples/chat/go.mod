module chat

go 1.19

require libtw.invalid/tw v0.0.0

replace libtw.invalid/tw => ../../bindings/go
