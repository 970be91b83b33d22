FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# Naming the target keeps +crt-static off the procedural macros, which cannot be static.
RUN target=$(rustc --print host-tuple) \
 && RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --target "$target" \
      --bin toolgate --bin toolgate-operator \
 && cd "target/$target/release" \
 && install -s -D -t /tree/usr/local/bin toolgate toolgate-operator \
 && ln -s toolgate /tree/usr/local/bin/kubectl-approve \
 && install -m 644 -D -t /tree/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt

# e2e/pods/image builds this stage alone, with a folder in place of `build`.
FROM scratch
COPY --from=build /tree /
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 3000 9090
ENTRYPOINT ["toolgate"]
