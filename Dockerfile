# `make dist` builds the released images, and needs no Docker engine. This is the same layout for those who have one.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
ARG TARGETARCH
ARG VERSION=devel
ARG GOFIPS140=off
RUN CGO_ENABLED=0 GOARCH="$TARGETARCH" go build -trimpath -tags=grpcnotrace \
    -ldflags="-s -w -X echelon.dev/echelon/internal/version.release=$VERSION" -o /echelon ./cmd/echelon
# A Deployment of rollout-operator may name that program as its command.
RUN mkdir /links && ln -s ../../bin/echelon /links/rollout-operator

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /echelon /bin/echelon
COPY --from=build /links/ /usr/bin/
COPY LICENSE /
USER 65532:65532
ENTRYPOINT ["/bin/echelon"]
