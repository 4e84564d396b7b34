FROM python:3.11-slim-bookworm

# Numba reuses a kernel only on the CPU that it was compiled for, so name one that every node can run.
# x86-64-v3 has AVX2. For Arm, pass --build-arg CPU_TARGET=neoverse-n1, or generic.
ARG CPU_TARGET=x86-64-v3
# The features must be set, though empty, or Numba adds those of the machine that it runs on.
ENV NUMBA_CPU_NAME=${CPU_TARGET} \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/tmp/numba \
    MPLCONFIGDIR=/tmp/matplotlib \
    PYTHONUNBUFFERED=1

RUN --mount=type=bind,target=/source,rw \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[postgres]"

COPY docker/compile_kernels.py docker/entrypoint.sh /opt/decision/
RUN NUMBA_CACHE_DIR=/opt/decision/kernels python /opt/decision/compile_kernels.py

RUN groupadd --gid 10001 decision && useradd --uid 10001 --gid 10001 --no-create-home decision
USER 10001:10001
WORKDIR /opt/decision
EXPOSE 50051 8443
ENTRYPOINT ["sh", "/opt/decision/entrypoint.sh"]
CMD ["--help"]
