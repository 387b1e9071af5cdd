# mopd as a LoRA, with the settings of SemiAnalysis's hosted runs. The services cannot load mopd's teachers, so each is
# trained there first.
extends: mopd
optimizer:
  lr: 1e-5  # ten times the rate of full fine-tuning
hosted:
  lora_rank: 64
  teachers:
    caesar_cipher:
      rl: {target: 0.70}
    simple_geometry:
      rl: {target: 0.95}
