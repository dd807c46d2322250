from unspeck.cli.main import main

main()
