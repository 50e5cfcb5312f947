# Rondel for PostgreSQL, Temporal and Valkey. Put your project in /app: mount it, or build on this image and copy it.
FROM python:3.11-slim AS build
ENV UV_PROJECT_ENVIRONMENT=/opt/rondel UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
RUN pip install --no-cache-dir uv==0.13.8
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --extra temporal --extra valkey --no-install-project
COPY README.md LICENSE ./
COPY src ./src
RUN uv sync --frozen --no-dev --extra temporal --extra valkey --no-editable

FROM python:3.11-slim
COPY --from=build /opt/rondel /opt/rondel
RUN useradd --uid 10001 --create-home rondel && install -d -o rondel /app /home/rondel/.cache
ENV PATH=/opt/rondel/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /app
EXPOSE 8000
ENTRYPOINT ["rondel"]
CMD ["serve", "--host", "0.0.0.0"]
