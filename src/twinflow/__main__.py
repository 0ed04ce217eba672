from twinflow.cli import main

main(prog_name="twinflow")
