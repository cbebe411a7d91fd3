"""What the pages about jobs know and do, apart from drawing."""
