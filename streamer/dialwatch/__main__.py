from dialwatch.cli import main

main()
