# Tinker or Fireworks, paid by the token. The service chooses the hardware.
default_recipe: mopd-hosted
hosted: {billing: tokens}
in_flight: 256
