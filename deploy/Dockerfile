# From the repository's root: docker build -f deploy/Dockerfile -t dialwatch:0.3.0 .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/dialwatch \
    && /opt/dialwatch/bin/pip install --no-cache-dir --constraint /source/requirements-dev.txt /source

FROM python:3.11-slim
COPY --from=build /opt/dialwatch /opt/dialwatch
RUN useradd --uid 10001 --create-home dialwatch
USER 10001
WORKDIR /home/dialwatch

# numba would otherwise compile for the builder's own processor, and again wherever the image starts.
# x86-64-v3 needs AVX2. For Arm or older processors, build with --build-arg CPU=generic.
ARG CPU=x86-64-v3
ENV PATH=/opt/dialwatch/bin:$PATH \
    NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/home/dialwatch/kernels \
    DIALWATCH_HTTP=0.0.0.0:9464
RUN python -m dialwatch.warmup

EXPOSE 9464
ENTRYPOINT ["dialwatch"]
CMD ["run"]
