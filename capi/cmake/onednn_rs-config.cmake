# Defines onednn_rs::shared and onednn_rs::static.
include("${CMAKE_CURRENT_LIST_DIR}/onednn_rs-targets.cmake")
