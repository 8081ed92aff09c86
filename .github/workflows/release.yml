# A tag such as v0.2.0 publishes the archives, the npm packages and the image. Run by hand, it only
# builds them. Publishing to npm needs the secret NPM_TOKEN.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  package:
    strategy:
      matrix:
        # The oldest Ubuntu, since a binary needs its builder's glibc or a later one.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: {node-version: 24}
      - name: Install the manifest's Rust
        run: rustup default "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
      - run: scripts/package
      - name: Run the demo from the npm packages
        working-directory: ${{ runner.temp }}
        run: |
          npm install --offline "$GITHUB_WORKSPACE"/target/packages/openclaw-*.tgz
          npx --offline context-proxy demo
      - name: Compare the tag with the version
        if: github.ref_type == 'tag'
        run: test "$(target/dist/context-proxy --version)" = "context-proxy ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/packages/*.tgz

  image:
    needs: package
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, cpu: amd64}
          - {runner: ubuntu-24.04-arm, cpu: arm64}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    steps:
      - uses: actions/checkout@v4
      - run: docker build -f deploy/Dockerfile -t context-proxy .
      - run: docker run --rm context-proxy demo
      - name: Push this processor's image
        if: github.ref_type == 'tag'
        env:
          CPU: ${{ matrix.cpu }}
          GH_TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker tag context-proxy "$image-$CPU"
          docker push "$image-$CPU"

  publish:
    if: github.ref_type == 'tag'
    needs: [package, image]
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v4
      - uses: actions/setup-node@v4
        with: {node-version: 24}
      - name: Publish the archives
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes ./*/context-proxy-*.tgz
      - name: Publish the binaries to npm, and then the package that needs them
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          registry=$(npm config get registry)
          npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          for binary in ./*/openclaw-context-proxy-{linux,darwin}-*.tgz; do
            npm publish "$binary"
          done
          npm publish "./ubuntu-22.04/openclaw-context-proxy-${GITHUB_REF_NAME#v}.tgz"
      - name: Join the images under one name
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
