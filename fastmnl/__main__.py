from fastmnl.cli.main import main

main()
