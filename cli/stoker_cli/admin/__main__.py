"""The `stoker` command, for a program that knows only which Python it runs on."""

from stoker_cli.admin.app import main

main()
