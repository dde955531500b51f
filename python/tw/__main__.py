import sys

from tw._cli import main

sys.exit(main())
