"""Where pretrained models come from: a folder, the hub, or a bundle carried across an air gap."""
