from decision.cli.main import main

main()
