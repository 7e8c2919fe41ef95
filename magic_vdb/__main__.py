from magic_vdb.cli import app

app(prog_name="magic-vdb")
