from jaxctrl.cli.app import main

main()
