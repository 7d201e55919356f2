from harness.cli.demos import main

main()
