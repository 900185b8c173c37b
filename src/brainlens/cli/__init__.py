"""The command line. It parses and prints, and imports late so that --help is quick."""
