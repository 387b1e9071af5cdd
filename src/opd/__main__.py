from opd.tools.cli import main

main()
