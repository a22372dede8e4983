// Command build creates an image for each architecture from dist/linux-ARCH/countersign, and saves or pushes them.
// After a push, the last line of output is the image reference with its digest.
package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/countersign/countersign/deploy/image"
)

func main() {
	reference := flag.String("image", "", "the image's name and tag")
	push := flag.Bool("push", false, "push all architectures as one tag, using docker's or podman's credentials")
	flag.Parse()
	if err := buildImages(*reference, flag.Args(), *push); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func buildImages(reference string, architectures []string, push bool) error {
	tag, err := name.NewTag(reference)
	if err != nil {
		return err
	}
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, architecture := range architectures {
		platformImage, err := image.BuildFromBinary("dist/linux-"+architecture+"/countersign", architecture)
		if err != nil {
			return err
		}
		path := "dist/countersign-image-" + architecture + ".tar"
		if err := image.WriteArchive(platformImage, reference, path); err != nil {
			return err
		}
		fmt.Println(path)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: platformImage, Platform: &v1.Platform{OS: "linux", Architecture: architecture},
		})
	}
	if !push {
		return nil
	}
	digest, err := index.Digest()
	if err == nil {
		err = remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain))
	}
	if err == nil {
		fmt.Println(tag.Context().Digest(digest.String()))
	}
	return err
}
