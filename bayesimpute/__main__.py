import sys

from bayesimpute.cli import main

sys.exit(main())
