// Debian's libgloo-dev omits the header of this name, which the headers of Gloo's TCP transport include.
// This one is used only then. It gives those classes their size; the library alone works with these members.
#pragma once

#if __has_include_next(<gloo/common/memory.h>)
#include_next <gloo/common/memory.h>
#else

#include <memory>

namespace gloo {

template <class T> class NonOwningPtr;

template <class T> class ShareableNonOwningPtr {
  std::shared_ptr<T> opaque;
};

template <class T> class WeakNonOwningPtr {
  std::weak_ptr<T> opaque;

public:
  WeakNonOwningPtr();
  explicit WeakNonOwningPtr(const ShareableNonOwningPtr<T> &);
};

} // namespace gloo

#endif
