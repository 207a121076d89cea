package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/imagelist"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/selection"
)

// gatherImages collects the images of the arguments and files, each once however it is spelt. A part of a
// file that cannot be parsed counts as a failed image.
func gatherImages(cmd *cobra.Command, args, files []string, takeGuesses bool) (*batch, error) {
	images := newBatch(cmd)
	for _, arg := range args {
		if err := images.add(arg); err != nil {
			images.reject(err)
		}
	}
	var guesses []imagelist.Entry
	for _, path := range files {
		entries, err := awaitList(cmd, path)
		if err != nil {
			err = fmt.Errorf("cannot use -f %q: %w", path, err)
			if !errors.Is(err, imagelist.ErrUnknownFormat) || len(args)+len(files) == 1 {
				return nil, err
			}
			images.reject(err)
		}
		for _, entry := range entries {
			if entry.Guess {
				guesses = append(guesses, entry)
			} else if !entry.IsAccount() {
				images.addEntry(entry)
			}
		}
	}
	images.listGuesses(guesses, takeGuesses)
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

func (b *batch) addEntry(entry imagelist.Entry) {
	if entry.Warning != "" {
		b.progress.Printf("%s: %s", entry.Place(), entry.Warning)
		return
	}
	if entry.Err == nil {
		entry.Err = b.add(entry.Image)
	}
	if entry.Err != nil {
		b.reject(fmt.Errorf("%s: %w", entry.Place(), entry.Err))
	}
}

// listGuesses prints the first place of each guess that the batch does not have anyway.
func (b *batch) listGuesses(guesses []imagelist.Entry, take bool) {
	heading := "These only look like images, and are left out. To take them, add --guess."
	if take {
		heading = "These only look like images, and are taken because of --guess."
	}
	known := map[imageref.Ref]bool{}
	for _, ref := range b.refs {
		known[ref] = true
	}
	for _, guess := range guesses {
		if ref, err := imageref.Parse(guess.Image); err == nil && !known[ref] {
			known[ref] = true
			if heading != "" {
				b.progress.Print(heading)
				heading = ""
			}
			b.progress.Printf("  %s: %s", guess.Place(), guess.Image)
		}
		if take {
			b.addEntry(guess)
		}
	}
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
	if path != "-" {
		return imagelist.ReadPath(path)
	}
	entries, err := imagelist.Read(stdin)
	for i := range entries {
		entries[i].File = path
	}
	return entries, err
}
