// Package image builds a container image from one static binary, without a container engine or a base image.
package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// BuildFromBinary builds an image that runs the Linux executable at binaryPath as a non-root user.
func BuildFromBinary(binaryPath, architecture string) (v1.Image, error) {
	executable, err := os.ReadFile(binaryPath)
	if err != nil {
		return nil, err
	}
	var layerData bytes.Buffer
	archive := tar.NewWriter(&layerData)
	err = archive.WriteHeader(&tar.Header{Name: "countersign", Mode: 0o555, Size: int64(len(executable))})
	_, writeErr := archive.Write(executable)
	if err = errors.Join(err, writeErr, archive.Close()); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(layerData.Bytes())), nil
	}, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/countersign"}, User: "65532:65532"},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// WriteArchive writes image to path as an archive that ctr, podman and docker can load.
func WriteArchive(image v1.Image, reference, path string) error {
	tag, err := name.NewTag(reference)
	if err != nil {
		return err
	}
	return tarball.WriteToFile(path, tag, image)
}
