# On a CPU:  SEGSERVE_API_KEYS=secret docker compose up
# On a GPU:  SEGSERVE_API_KEYS=secret docker compose -f compose.yaml -f compose.gpu.yaml up
services:
  export:
    build: {context: ., target: export}
    volumes: ["models:/models"]

  triton:
    build: {context: ., target: triton-cpu}
    depends_on:
      export: {condition: service_completed_successfully}
    volumes: ["models:/models:ro"]
    networks: [backend]
    shm_size: 1gb
    stop_grace_period: 30s
    restart: unless-stopped

  gateway:
    build: {context: ., target: gateway}
    depends_on: [triton]
    environment:
      SEGSERVE_TRITON: triton:8001
      SEGSERVE_API_KEYS: ${SEGSERVE_API_KEYS:?set SEGSERVE_API_KEYS to one or more bearer keys}
    ports: ["127.0.0.1:8000:8000"]
    networks: [default, backend]
    stop_grace_period: 130s
    restart: unless-stopped

networks:
  backend: {internal: true}

volumes:
  models:
