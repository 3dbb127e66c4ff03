import sys

from repair_racing.cli.main import main

sys.exit(main())
