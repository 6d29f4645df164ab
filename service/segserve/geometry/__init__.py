"""Detections and depth -> planes, hinges, grasps and paths. Metres, in the camera's optical frame."""
