"""Engines that read a meme's text."""
