from ggufvocab.cli import main

main()
