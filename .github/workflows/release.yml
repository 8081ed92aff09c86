# A tag such as v0.2.0 or v0.2.0-rc.1 publishes the archives, the npm packages and the image. Run by
# hand, it only builds them. docs/deployment.md says what npm needs first.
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
        # A binary needs its builder's glibc or a later one, so Linux builds in Debian 12, with 2.36.
        include:
          - {runner: ubuntu-24.04, container: "rust:1-bookworm"}
          - {runner: ubuntu-24.04-arm, container: "rust:1-bookworm"}
          - {runner: macos-15-intel, container: ""}
          - {runner: macos-15, container: ""}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    defaults:
      run: {shell: bash}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: {node-version: 24}
      - name: Install the manifest's Rust
        run: rustup default "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
      - run: scripts/package
        env:
          REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
      - name: Run the demo from the npm packages
        run: |
          cd "$(mktemp -d)"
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
    # npm trusts this workflow by its id-token, so there is no secret to keep.
    permissions: {contents: write, packages: write, id-token: write}
    env:
      GH_TOKEN: ${{ github.token }}
      IS_PRERELEASE: ${{ contains(github.ref_name, '-') }}
      NPM_TAG: ${{ contains(github.ref_name, '-') && 'next' || 'latest' }}
    steps:
      - uses: actions/download-artifact@v4
      # Trusted publishing needs npm 11.5.1, which the later releases of Node 24 have.
      - uses: actions/setup-node@v4
        with: {node-version: 24, check-latest: true}
      - name: Publish the archives
        run: >
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes
          --prerelease="$IS_PRERELEASE" ./*/context-proxy-*.tgz
      - name: Publish the binaries to npm, and then the package that needs them
        run: |
          command=./ubuntu-24.04/openclaw-context-proxy-${GITHUB_REF_NAME#v}.tgz
          for package in ./*/openclaw-context-proxy-{linux,darwin}-*.tgz "$command"; do
            npm publish "$package" --tag "$NPM_TAG"
          done
      - name: Join the images under one name
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
