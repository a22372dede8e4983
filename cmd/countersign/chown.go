package main

import (
	"os"

	"github.com/spf13/cobra"
)

// imageUser is the user and group that the image runs as.
const imageUser = 65532

// newChownStateDirCommand is the chart's init container. The kubelet creates a host path owned by root, and the image
// has no chown.
func newChownStateDirCommand() *cobra.Command {
	return &cobra.Command{
		Use: "own-folder DIRECTORY", Short: "Make the image's user the owner of a directory", Hidden: true,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return os.Chown(args[0], imageUser, imageUser) },
	}
}
