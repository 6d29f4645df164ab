"""What our dense heads share in training: targets, augmentation, assignment and losses."""
