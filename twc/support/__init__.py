"""What the other folders share: checks of arguments, safe writing of files, and users' plug-ins."""
