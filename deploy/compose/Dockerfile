# Used only by docker-compose.yaml. `make image` builds the same image without a container engine.
FROM golang:1.27 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /countersign ./cmd/countersign

FROM scratch
COPY --from=build /countersign /countersign
USER 65532:65532
ENTRYPOINT ["/countersign"]
