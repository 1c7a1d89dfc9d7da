from softcann.cli import main

main()
