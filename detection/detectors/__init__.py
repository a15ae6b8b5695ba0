"""The detector families behind one interface. Import the module that you need: each pulls in torch."""
