# Targets: gateway (the default), export, triton-cpu and triton. See docs/deployment.md.
ARG BASE=docker.io/library/python:3.14-slim
# NVIDIA's CPU build of Triton supports no newer Python.
ARG TRITON_CPU_BASE=docker.io/library/python:3.13-slim
ARG TRITON_BASE=nvcr.io/nvidia/tritonserver:26.08-py3

FROM ${BASE} AS serving
COPY . /src
RUN python3 -m venv /opt/segserve \
    && /opt/segserve/bin/pip install --no-cache-dir '/src[triton]' && rm -rf /src \
    && install -d -o 10001 -g 10001 /models /cache
ENV PATH=/opt/segserve/bin:$PATH SEGSERVE_MODELS=/models XDG_CACHE_HOME=/cache HOME=/cache

FROM serving AS export
COPY . /src
# Export needs no GPU, and torch's CPU build is a twentieth of the size.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url ${TORCH_INDEX} torch \
    && pip install --no-cache-dir '/src[export,onnxruntime]' && rm -rf /src
USER 10001:10001
ENV USER=segserve
ENTRYPOINT ["segserve"]
CMD ["export"]

FROM ${TRITON_CPU_BASE} AS triton-cpu
COPY . /src
RUN pip install --no-cache-dir '/src[triton]' && rm -rf /src && install -d -o 10001 -g 10001 /models /cache
ENV SEGSERVE_MODELS=/models XDG_CACHE_HOME=/opt/triton HOME=/cache
RUN python -c 'from segserve.runtime.triton.install import find_server; find_server(None)' && chmod -R a+rX /opt/triton
USER 10001:10001
EXPOSE 8001 8002
ENTRYPOINT ["segserve"]
CMD ["triton", "--host=0.0.0.0", "--allow-anonymous", "--metrics-port=8002"]

FROM ${TRITON_BASE} AS triton
COPY . /src
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/segserve \
    && /opt/segserve/bin/pip install --no-cache-dir '/src[triton]' && rm -rf /src \
    && install -d -o 10001 -g 10001 /models /cache
ENV PATH=/opt/segserve/bin:$PATH SEGSERVE_MODELS=/models XDG_CACHE_HOME=/cache HOME=/cache
USER 10001:10001
EXPOSE 8001 8002
ENTRYPOINT ["segserve"]
CMD ["triton", "--host=0.0.0.0", "--allow-anonymous", "--metrics-port=8002"]

FROM serving AS gateway
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["segserve"]
CMD ["serve", "--host=0.0.0.0"]
