module libtw.invalid/tw

go 1.19
