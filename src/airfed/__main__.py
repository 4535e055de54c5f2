from airfed.cli.main import app

app(prog_name="airfed")
