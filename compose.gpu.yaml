services:
  export:
    command: [export, --target=tensorrt]

  triton:
    build: {target: triton}
    volumes: ["plans:/cache"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  gateway:
    environment: {SEGSERVE_CONCURRENCY: "8"}

volumes:
  plans:
