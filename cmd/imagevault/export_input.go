package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/imagelist"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/selection"
)

// gatherImages takes each image once, however it is spelt. A part of a file that cannot be read
// counts as an image that failed.
func gatherImages(cmd *cobra.Command, args, files []string) (*batch, error) {
	images := newBatch(cmd)
	for _, arg := range args {
		if err := images.add(arg); err != nil {
			images.reject(err)
		}
	}
	for _, path := range files {
		entries, err := awaitList(cmd, path)
		if err != nil {
			return nil, fmt.Errorf("cannot use -f %q: %w", path, err)
		}
		for _, entry := range entries {
			if entry.Err == nil {
				entry.Err = images.add(entry.Image)
			}
			if entry.Err != nil {
				images.reject(fmt.Errorf("%s:%d: %w", path, entry.Line, entry.Err))
			}
		}
	}
	images.refs = selection.Distinct(images.refs)
	return images, nil
}

func (b *batch) add(image string) error {
	ref, err := imageref.Parse(image)
	if err == nil {
		b.refs = append(b.refs, ref)
	}
	return err
}

// awaitList lets Ctrl-C end the wait for a terminal or a pipe, whose reads cannot be cancelled.
func awaitList(cmd *cobra.Command, path string) ([]imagelist.Entry, error) {
	var entries []imagelist.Entry
	done := make(chan error, 1)
	go func() {
		var err error
		entries, err = readList(path, cmd.InOrStdin())
		done <- err
	}()
	select {
	case err := <-done:
		return entries, err
	case <-cmd.Context().Done():
		return nil, cmd.Context().Err()
	}
}

func readList(path string, stdin io.Reader) ([]imagelist.Entry, error) {
	if path == "-" {
		return imagelist.Read(stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return imagelist.Read(file)
}
