FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile packaged --locked --package allot

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/packaged/allot /usr/local/bin/allot
ENTRYPOINT ["/usr/local/bin/allot"]
