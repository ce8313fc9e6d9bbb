"""`python -m langchain_scratchpad`."""

from langchain_scratchpad._cli.main import main

raise SystemExit(main())
