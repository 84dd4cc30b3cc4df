package mem

// MayFault reports whether the Ref is to host memory that the application owns. Pinned
// memory has the handle of an attachment too, but is ours.
func (r *Ref) MayFault() bool { return r.attached != nil && r.attached.release == nil }
