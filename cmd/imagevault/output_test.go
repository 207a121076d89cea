package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestHoldersAreDescribedInWords(t *testing.T) {
	const uid = "3f2a9c1e-7b1d-4c55-9d0e-0a6f2b8c4d11"
	for holder, want := range map[string]string{
		uid:                                   "unnamed cluster 3f2a9c1e",
		"prod":                                "cluster prod",
		"snapshot":                            "cluster snapshot",
		"snapshot/" + uid + "/nightly/" + uid: "snapshot nightly",
	} {
		assert.Equal(t, want, describeHolder(holder))
	}
}
