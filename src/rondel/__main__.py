from rondel.cli import main

main()
