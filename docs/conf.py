project = "deflou"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
html_theme = "furo"
html_title = "deflou"
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
COMMANDS = ("restore", "combine", "select", "separate", "compare", "check", "simulate", "demo")


def setup(app):
    app.connect("source-read", fill_in_help)


def fill_in_help(app, name, source):
    """The reference of the command line is its own help."""
    if name == "commands":
        from rich.console import Console

        from deflou.cli.commands import app as commands

        for command in COMMANDS:
            console = Console(width=90, color_system=None, safe_box=True)
            with console.capture() as captured:
                commands.help_print([command], console=console)
            source[0] += f"\n## deflou {command}\n\n```text\n{captured.get()}```\n"
