package main

import (
	"encoding/json"
	"io"

	"github.com/dustin/go-humanize"
)

func formatSize(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func printJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
