package testenv

import "os"

// CacheDir returns the user's cache folder, under which .ci/run installs what tests need.
func CacheDir() string {
	if dir, err := os.UserCacheDir(); err == nil {
		return dir
	}
	return "/tmp/.cache"
}
