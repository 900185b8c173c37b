from brainlens.cli.app import main

main()
