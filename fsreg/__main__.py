from fsreg.cli import main

main()
