# A tag such as v0.1.0 publishes the image and the chart to this repository's packages, and the
# wheel to its releases. The tag must be the version in src/drawbar/__init__.py.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make quick
      - name: Check that the tag is the version
        run: |
          version=$(.venv/bin/python -c 'import drawbar; print(drawbar.__version__)')
          if [ "v$version" != "$GITHUB_REF_NAME" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, and the version is $version."
            exit 1
          fi
      - run: .venv/bin/python -m build
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Name the image, and log in
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY to the host of its container registry}"
          echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}" >> "$GITHUB_ENV"
          echo "$GH_TOKEN" | docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin
          echo "$GH_TOKEN" | helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Publish the image
        run: docker buildx build --platform linux/amd64,linux/arm64 --tag "$IMAGE" --push .
      - name: Publish the chart, with that image as its default
        run: |
          sed -i "s|^image: \"\"$|image: $IMAGE|" deploy/helm/drawbar/values.yaml
          helm package deploy/helm/drawbar --destination chart
          helm push chart/*.tgz "oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Publish the wheel
        run: gh release create "$GITHUB_REF_NAME" dist/* chart/* --verify-tag --generate-notes
